"""The baselines: connectomes, voxel maps and region networks, each as a classifier and a regressor."""
