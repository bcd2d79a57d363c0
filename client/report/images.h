// Describes, for people, what jobs did with images. Every text that comes back is printable.

#ifndef CLIENT_REPORT_IMAGES_H_
#define CLIENT_REPORT_IMAGES_H_

#include <string>
#include <vector>

#include "buildml/v1/runs.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

// Indented lines on a job's images, its tags and its build cache. Empty if it has none of them.
std::string ImageLines(const v1::Job& job, const Canvas& canvas);

// The images of each job that has any, under the job's name and after an empty line.
std::string ImagesText(const std::vector<v1::Job>& jobs, const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_IMAGES_H_
