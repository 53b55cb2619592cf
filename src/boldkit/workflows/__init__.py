"""What the commands do, each as one call: from data on disk to finished files."""
