"""The audit hook that holds each operation against the policy. It is no security boundary."""
