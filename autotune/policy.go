package autotune

// Policy is what an engine does for a shape that no fresh decision serves.
type Policy string

// The policies. Under the two that never time, a shape with a stale decision runs that decision's best finalist
// whose family is unchanged and that did not lose to the default. If there is none, it runs the default.
const (
	TuneNow Policy = "tune"    // race the shape
	Untimed Policy = "untimed" // never time, and run the default
	Fail    Policy = "fail"    // never time, and return [ErrMiss]
)
