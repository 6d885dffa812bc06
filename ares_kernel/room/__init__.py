"""What the operating system enforces: Landlock, seccomp, capabilities and rlimits."""
