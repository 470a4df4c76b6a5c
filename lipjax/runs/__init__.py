"""From a source of rows to a result file. It asks a model for its job, and knows neither text nor speech."""
