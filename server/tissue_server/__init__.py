"""The entry point: MCP server, transports and command line."""
