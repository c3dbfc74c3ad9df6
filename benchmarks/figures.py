def shown(value):
    return f"{value:,.1f}" if value < 20 else f"{value:,.0f}"
