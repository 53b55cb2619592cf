"""Speed, as ratios paired in one run, and the studies behind the figures in the docs."""
