"""Custom skills: SKILL.md files, MCP servers and documents."""
