"""A small MCP server on the official SDK. With --host it serves Streamable HTTP on /mcp, and otherwise stdio."""

import argparse

from mcp.server import MCPServer

server = MCPServer("notes")
notes = ["The loft seats four."]


@server.tool()
def list_notes() -> list[str]:
    """List the team's notes."""
    return notes


@server.tool()
def add_note(text: str) -> str:
    """Add a note for the team."""
    notes.append(text)
    return f"There are now {len(notes)} notes."


@server.tool()
def delete_notes() -> str:
    """Delete every note."""
    notes.clear()
    return "Deleted."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host")
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    if options.host:
        server.run("streamable-http", host=options.host, port=options.port)
    else:
        server.run("stdio")
