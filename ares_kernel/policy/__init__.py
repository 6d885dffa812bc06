"""The instructor's allowlist: model, reading, discovery, matching, essentials and reserved names."""
