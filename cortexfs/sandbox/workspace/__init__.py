"""What a sandbox shows of a workspace: its folders, its git directories and its masks."""
