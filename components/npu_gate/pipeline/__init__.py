"""Runs the stages: for one build, for a matrix of builds, or a step at a time for an orchestrator."""
