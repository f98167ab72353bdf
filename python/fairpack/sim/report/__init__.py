"""Pages of HTML that stand alone: no scripts, and nothing to fetch."""
