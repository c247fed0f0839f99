"""All that happens inside a live job: following its progress, forecasting, metering and rescue."""
