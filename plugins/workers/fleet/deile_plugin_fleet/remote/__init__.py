"""Running a worker on another machine: the server, the client, and the messages between them."""
