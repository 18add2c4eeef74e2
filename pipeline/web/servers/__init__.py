"""Carries the service on a web framework. Only these modules know which one."""
