"""Arm's tools: the serializer, the reference model and Vela."""
