"""Redis or Valkey: finding the right server, batching, scripts, and the private server."""
