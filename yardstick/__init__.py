"""A benchmark that runs AgentDojo through the real gateway."""
