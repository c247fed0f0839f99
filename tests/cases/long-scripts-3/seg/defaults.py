BATCH = 2 * 5
