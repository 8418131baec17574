apiVersion: v2
name: web
description: Sonde's example app, which starts more slowly than its liveness probe allows
version: 0.1.0
