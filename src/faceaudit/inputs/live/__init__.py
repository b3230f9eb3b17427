"""The logs of a live trial: who walked when, what alerted, the crowd and the weather."""
