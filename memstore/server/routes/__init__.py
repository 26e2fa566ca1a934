"""The routes under /v1. They check who may ask, and delegate."""
