package runlog

import "slices"

// putInOrder is putRun for values among which a key may come more than once.
func (w *Writer) putInOrder(values []*Value, stored *Stored) {
	if !repeatsAKey(values) {
		w.putRun(values, stored)
		return
	}
	last, refusals := lastOfEachKey(values)
	w.putRun(last, stored)
	if len(refusals) > 0 {
		w.putRun(refusals, &Stored{})
	}
	if slices.ContainsFunc(last, func(v *Value) bool { return v.RunDamaged }) {
		markRunDamaged(values)
	}
}

func repeatsAKey(values []*Value) bool {
	for i := 1; i < len(values); i++ {
		if values[i].Key.Seq == values[i-1].Key.Seq {
			return true
		}
	}
	return false
}

// lastOfEachKey gives for each key the value that would be left if all were stored in turn. Where that is open
// and a refusal follows it, the refusal is to be put after it.
func lastOfEachKey(values []*Value) (last, refusals []*Value) {
	last = make([]*Value, 0, len(values))
	for len(values) > 0 {
		kept, n := values[0], 1
		var refusal *Value
		for ; n < len(values) && values[n].Key.Seq == kept.Key.Seq; n++ {
			switch v := values[n]; {
			case v.Raw != "" && (v.Flags&Closed != 0 || kept.Flags&Closed == 0):
				kept, refusal = v, nil
			case v.Refused != "" && kept.Raw == "":
				kept = v
			case v.Refused != "" && kept.Flags&Open != 0:
				refusal = v
			}
		}
		last, values = append(last, kept), values[n:]
		if refusal != nil {
			refusals = append(refusals, refusal)
		}
	}
	return last, refusals
}

func markRunDamaged(values []*Value) {
	for _, v := range values {
		v.RunDamaged = v.Raw != ""
	}
}
