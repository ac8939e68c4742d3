"""Plain numbers in the workbench's output, to about three digits."""


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def energy(joules: float) -> str:
    scale, unit = (1, "J") if joules >= 1 else (1e3, "mJ") if joules >= 1e-3 else (1e6, "µJ")
    return f"{figure(joules * scale)} {unit}"
