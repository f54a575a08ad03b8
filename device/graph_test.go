package device_test

import "errors"

func testReplay(r *rig) {
	words, s := r.words(3), r.stream
	graph := r.capture(s, func() {
		if !s.Capturing() {
			r.Error("Capturing is false during a capture")
		}
		r.step(s, words, 1, slow/4)
		r.step(s, words, 2, 0)
		r.ok(s.Copy(words+8, words, 8))
		r.ok(s.Store(words+16, 7))
	})
	if s.Capturing() {
		r.Error("Capturing is true after a capture")
	}
	r.sync(s)
	r.want(words, 0, 0, 0)

	r.ok(s.Replay(graph))
	r.step(s, words, 3, 0)
	r.ok(s.Replay(graph))
	r.ok(s.Replay(r.capture(s, func() {})))
	r.sync(s)
	r.want(words, 12312, 12312, 7)

	other := r.newStream()
	r.ok(other.Replay(graph))
	r.ok(other.Replay(graph))
	r.ok(graph.Close())
	r.sync(other)
	r.want(words, 123121212)
	r.ok(graph.Close())
	r.refused("Replay of a closed graph", s.Replay(graph), "closed")

	// The replaying stream has never run this shape.
	out := r.words(3 * 5)
	r.ok(other.Replay(r.capture(s, func() { r.launch(s, "places", 3, 5, out) })))
	r.sync(other)
	r.want(out+14*8, 3<<48|5<<32|2<<16|4)
}

func testFailedCapture(r *rig) {
	word, s := r.words(1), r.stream
	failure := errors.New("failure")
	graph, err := s.Capture(func() error {
		r.step(s, word, 9, 0)
		r.refused("a capture within a capture", errorOf(s.Capture(func() error { return nil })))
		if !s.Capturing() {
			r.Error("the refused capture ended the first")
		}
		return failure
	})
	if graph != nil || !errors.Is(err, failure) {
		r.Errorf("Capture = %v, %v; want the function's error", graph, err)
	}
	func() {
		defer func() {
			if recover() == nil {
				r.Error("Capture swallowed a panic")
			}
		}()
		r.capture(s, func() {
			r.step(s, word, 8, 0)
			panic(failure)
		})
	}()

	r.step(s, word, 1, 0)
	r.ok(s.Replay(r.capture(s, func() { r.step(s, word, 2, 0) })))
	r.sync(s)
	r.want(word, 12)
}

func testSyncDuringCapture(r *rig) {
	word, s := r.words(1), r.stream
	r.step(s, word, 1, slow)
	graph := r.capture(s, func() {
		r.step(s, word, 2, 0)
		r.sync(s)
		if !r.idle(s) {
			r.Error("captured work counts against Idle")
		}
		r.want(word, 1)
	})
	r.ok(s.Replay(graph))
	r.sync(s)
	r.want(word, 12)
}

func testFollowDuringCapture(r *rig) {
	word, s, other := r.words(1), r.stream, r.newStream()
	r.step(s, word, 1, slow)
	graph := r.capture(s, func() {
		r.step(s, word, 3, 0)
		r.ok(other.Follow(r.Context(), s)) // the work before the capture, and no more
		r.step(other, word, 2, slow)
		r.ok(s.Follow(r.Context(), other)) // waits here
		r.want(word, 12)
	})
	r.ok(s.Replay(graph))
	r.sync(s)
	r.want(word, 123)
}
