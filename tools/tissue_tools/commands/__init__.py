"""One module for each tool. MCP, the command line and Python all call these functions."""
