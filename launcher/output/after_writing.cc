#include "launcher/output/after_writing.h"

#include <utility>

namespace rankwatch {

void AfterWriting::then(Callback callback) {
  if (is_stalled_) return callback();
  waiting_.push_back(std::move(callback));
  if (!is_asking_) ask();
}

void AfterWriting::run_all() {
  asked_for_ = 0;
  run(waiting_.size());
}

void AfterWriting::ask() {
  is_asking_ = true;
  asked_for_ = waiting_.size();
  deadline_ = loop_.after(timeout_, [this] {
    is_stalled_ = true;
    run_all();
  });
  writer_.when_written([this, post = loop_.poster(lifetime_)] { post([this] { on_written(); }); });
}

void AfterWriting::on_written() {
  deadline_.reset();
  is_stalled_ = false;
  run(std::exchange(asked_for_, 0));
  is_asking_ = false;
  if (!waiting_.empty()) ask();
}

void AfterWriting::run(std::size_t count) {
  for (; count > 0; --count) {
    const auto callback = std::move(waiting_.front());
    waiting_.pop_front();
    callback();
  }
}

}  // namespace rankwatch
