"""The mathematics of the factor models: the kernel, its fitting, DMFA's two forms, NTFA and forecasts."""
