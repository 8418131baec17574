apiVersion: v2
name: visits
description: A web server and its Redis. A deploy loses requests, since the server has no preStop sleep.
version: 0.1.0
