"""The models that canaries and the workbench run, on any backend."""
