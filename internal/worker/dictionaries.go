package worker

func (w *Worker) wireDictionaries() error { return nil }
