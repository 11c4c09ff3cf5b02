"""Reviews, measured on regressions that maintainers merged. docs/evidence.md has the method."""
