// Parses its argument with JsonCpp, strictly, and prints it.
#include <iostream>
#include <json/json.h>

int main(int argc, char **argv) {
    Json::CharReaderBuilder builder;
    Json::CharReaderBuilder::strictMode(&builder.settings_);
    std::istringstream input(argv[argc - 1]);
    Json::Value value;
    std::string errors;
    if (!Json::parseFromStream(builder, input, &value, &errors)) {
        std::cerr << errors;
        return 1;
    }
    std::cout << value << "\n";
}
