"""What decides whether a command resumes a run: its record, its identity and the digests of its inputs."""
