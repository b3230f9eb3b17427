"""One short recipe for each audit."""
