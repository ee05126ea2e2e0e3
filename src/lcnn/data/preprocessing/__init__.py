"""Type inference, schemas and the encoding of parsed rows as network inputs."""
