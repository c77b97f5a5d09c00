"""The settings of a run: their types and limits, the options of models, and presets."""
