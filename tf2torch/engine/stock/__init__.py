"""What it takes to keep our promises under torch's stock DataLoader."""
