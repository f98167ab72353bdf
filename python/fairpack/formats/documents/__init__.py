"""JSON, YAML and TOML: a parser for each, and the conversion of what they give to models."""
