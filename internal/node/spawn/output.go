//go:build unix

package spawn

import (
	"io"
	"os"
	"sync"
	"time"
)

// An output carries what a command writes. os/exec would do that too, but cannot
// tell when the last process has closed it.
type output struct {
	// theirs is standard output and standard error, as the shim gets them.
	theirs [2]io.Writer
	// readEnds and writeEnds are of the pipes that were needed for that.
	readEnds, writeEnds []*os.File
	copying             sync.WaitGroup
	closed              chan struct{}
}

func newOutput(stdout, stderr io.Writer) (o *output, err error) {
	o = &output{closed: make(chan struct{})}
	o.theirs[0], err = o.connect(stdout)
	if o.theirs[1] = o.theirs[0]; err == nil && stderr != stdout {
		o.theirs[1], err = o.connect(stderr)
	}
	go func() {
		o.copying.Wait()
		close(o.closed)
	}()
	if err != nil {
		o.handOver()
		return nil, err
	}
	return o, nil
}

func (o *output) connect(to io.Writer) (io.Writer, error) {
	if _, isFile := to.(*os.File); isFile || to == nil {
		return to, nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.readEnds, o.writeEnds = append(o.readEnds, r), append(o.writeEnds, w)
	o.copying.Go(func() {
		defer r.Close()
		_, _ = io.Copy(to, r) // the command learns of an error from its broken pipe
	})
	return w, nil
}

// handOver leaves the writing to the shim, once that has started or failed to.
func (o *output) handOver() {
	for _, w := range o.writeEnds {
		_ = w.Close()
	}
}

// finish returns when all is written. Once the shim is gone, only a process that
// escaped it can hold the output open, and that is not waited for long.
func (o *output) finish() {
	defer time.AfterFunc(time.Second, func() {
		for _, r := range o.readEnds {
			_ = r.Close()
		}
	}).Stop()
	<-o.closed
}
