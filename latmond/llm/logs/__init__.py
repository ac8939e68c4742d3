"""Turns the lines of an LLM server's log into records."""

from latmond.llm.logs.parser import LogParser

__all__ = ["LogParser"]
