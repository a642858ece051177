package worker

func (w *Worker) wireTriggers() error { return nil }
