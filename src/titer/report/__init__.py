"""The page, figure style and statistics that both kinds of study share."""
