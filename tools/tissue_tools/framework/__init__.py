"""Infrastructure of the tools: declaration, schemas, errors, jobs, the workspace and text escaping."""
