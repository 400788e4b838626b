package comm

func (c *Comm) startMetrics() error { return nil }
