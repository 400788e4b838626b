package tcp

import "golang.org/x/sys/unix"

// maxScanned is the most links for which scanning them all beats a kernel's queue
// of events, which adds work to every arrival.
const maxScanned = 8

// A poller finds the connected links that have work.
type poller struct {
	links     []*link
	fds       []unix.PollFd // parallel to links
	queue     eventQueue
	scanLimit int // the queue takes over beyond so many links
	// queued says that the queue watches every link. Otherwise it watches none.
	queued bool
}

func (p *poller) open() error {
	p.scanLimit = maxScanned
	return p.queue.open()
}

func (p *poller) close() error {
	p.links, p.fds, p.queued = nil, nil, false
	return p.queue.close()
}

func (p *poller) add(l *link) {
	l.slot = len(p.links)
	p.links = append(p.links, l)
	p.fds = append(p.fds, unix.PollFd{Fd: int32(l.socket.fd), Events: unix.POLLIN})
	if len(p.links) <= p.scanLimit && !p.queued {
		return
	}
	first := 0
	if p.queued {
		first = l.slot
	}
	p.queued = true
	for slot := first; slot < len(p.fds); slot++ {
		if !p.queue.add(p.fds[slot], slot) {
			// Scanning is slower, but has no limit.
			for _, fd := range p.fds[:slot] {
				p.queue.remove(fd)
			}
			p.queued = false
			return
		}
	}
}

func (p *poller) remove(l *link) {
	last := len(p.links) - 1
	gone, moved := p.fds[l.slot], p.links[last]
	p.links[l.slot], p.fds[l.slot], moved.slot = moved, p.fds[last], l.slot
	if p.queued {
		p.queue.update(p.fds[l.slot], l.slot)
		p.queue.remove(gone)
	}
	p.links, p.fds = p.links[:last], p.fds[:last]
}

// wantRoom says whether room to send counts as work.
func (p *poller) wantRoom(l *link, want bool) {
	fd := &p.fds[l.slot]
	fd.Events = unix.POLLIN
	if want {
		fd.Events |= unix.POLLOUT
	}
	if p.queued {
		p.queue.update(*fd, l.slot)
	}
}

// ready appends the links that may have work.
func (p *poller) ready(links []*link) []*link {
	switch {
	case len(p.links) == 0:
	case p.queued:
		return p.queue.ready(links, p.links)
	case len(p.links) == 1 && p.fds[0].Events == unix.POLLIN:
		// Asking first would cost as much as the read.
		return append(links, p.links[0])
	case scan(p.fds):
		for slot, fd := range p.fds {
			if fd.Revents != 0 {
				links = append(links, p.links[slot])
			}
		}
	}
	return links
}

func (p *poller) arm(fds []unix.PollFd) []unix.PollFd {
	if p.queued {
		return append(fds, unix.PollFd{Fd: int32(p.queue.fd), Events: unix.POLLIN})
	}
	for _, fd := range p.fds {
		fds = append(fds, unix.PollFd{Fd: fd.Fd, Events: fd.Events})
	}
	return fds
}
