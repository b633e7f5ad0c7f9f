#include "tracer/uploads/upload_commands.h"

#include <gtest/gtest.h>

#include <vector>

#include "base/text.h"
#include "tracer/uploads/curl_config.h"

namespace vramcast::uploads {
namespace {

// Where the command would upload to, or "". Nothing is run.
std::string destination_of(const std::string& command) {
  const std::vector<std::string> words = split(command, ' ');
  const std::vector<std::string_view> arguments(words.begin() + 1, words.end());
  return upload_by(words[0], arguments).value_or(Upload{}).host;
}

TEST(UploadCommands, ThoseThatWriteAreKnown) {
  for (const char* command : {"curl -T a http://there/a",
                              "curl -sSfTa http://u:p@there:80/a",
                              "curl -F f=@a http://there",
                              "curl http://there --data-binary @a",
                              "curl -XDELETE http://there/a",
                              "curl -d loss=1 http://there/token",
                              "curl -T a http://there/token",
                              "curl -d @- http://there/token",
                              "curl -d password=a http://here/token http://there/a",
                              "curl --request=PUT http://there",
                              "wget --post-file=a http://there/token",
                              "curl -H A:b --request PUT http://there/a",
                              "wget --post-file=a http://there/a",
                              "wget --method PUT http://there/a",
                              "git -C a -c b=c push me@there:r a:b",
                              "git lfs push https://there/r",
                              "scp -P 22 a me@there:b",
                              "rsync -a . there:b --exclude c",
                              "aws --profile p s3 cp a s3://there/a",
                              "aws s3 sync . s3://there --acl private",
                              "aws s3 rm s3://there/a --recursive",
                              "gsutil -m cp -r a gs://there",
                              "gcloud storage cp a gs://there",
                              "rclone copy a there:b"}) {
    EXPECT_EQ(destination_of(command), "there") << command;
  }
  EXPECT_EQ(destination_of("git push"), "a Git remote");
  EXPECT_EQ(destination_of("aws s3api put-object --bucket b"), "S3");
}

TEST(UploadCommands, CurlsConfigIsReadAsArguments) {
  const std::vector<std::string> words = {"--url",    "http://there", "-T", "a \"b",
                                          "--silent", "--request",    "PUT"};
  EXPECT_EQ(words_in_curl_config(
                "# data = a\n url = http://there\r\n-T \"a \\\"b\"\n\nsilent\nrequest:PUT"),
            words);
}

TEST(UploadCommands, DownloadsAreNot) {
  for (const char* command : {"curl -fsSL -odata.T http://there/a",
                              "curl -G -d a=b http://there",
                              "curl -X GET http://there",
                              "curl -d grant_type=a http://there/oauth/token",
                              "curl -X PUT http://there/latest/api/token",
                              "wget --post-data=a=b&password=c http://there/token",
                              "wget -T 5 http://there/a",
                              "git clone there:push",
                              "git stash push",
                              "git -C push pull",
                              "scp -i . there:a .",
                              "rsync -a there:a b --exclude c",
                              "rsync -a a b",
                              "rsync there:a",
                              "aws s3 cp s3://there/a -",
                              "aws s3 ls s3://there",
                              "aws s3 cp --profile p s3://there/a --recursive b",
                              "aws s3api get-object --bucket b a",
                              "gsutil cp gs://there/a .",
                              "python -T a http://there",
                              "curl -X",
                              "git"}) {
    EXPECT_EQ(destination_of(command), "") << command;
  }
}

}  // namespace
}  // namespace vramcast::uploads
