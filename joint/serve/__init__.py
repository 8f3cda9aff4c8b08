"""The HTTP, WebSocket and gRPC server."""
