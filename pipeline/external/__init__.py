"""What sources and sinks share of Micro-Manager and ZeroMQ."""
