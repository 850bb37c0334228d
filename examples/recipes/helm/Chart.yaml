apiVersion: v2
name: shop
description: A release that runs a migration, and fails if the migration does
version: 0.1.0
