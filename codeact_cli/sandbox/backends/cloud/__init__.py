"""Back ends that rent a sandbox. Each file makes one service's calls; `service` does the rest."""
