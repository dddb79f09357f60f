"""The Python API, which runs the pipeline's stages in the caller's process."""
