"""The dashboard at `/ui/`: pages rendered from the caches, under the rights of the viewer's token."""
